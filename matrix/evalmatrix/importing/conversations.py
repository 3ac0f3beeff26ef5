"""Reading a record that is a whole conversation in itself."""

import msgspec

from evalmatrix.base.jsonvalue import Json, JsonObject, plain
from evalmatrix.importing import signs
from evalmatrix.importing.inputs import HISTORIES, WRAPPERS, as_logged, read_input
from evalmatrix.importing.logs import Log, joined
from evalmatrix.importing.outputs import read_output
from evalmatrix.importing.values import UnreadableLog, first, label
from evalmatrix.transcript import Step, as_sent

_ANSWERS = ("response", "outputs", "output")


def _exported_trial(record: JsonObject) -> Log:
    try:
        steps = msgspec.convert(plain(record["transcript"]), list[Step])
    except msgspec.ValidationError:
        raise UnreadableLog("its transcript is not one that `evalmatrix export` writes") from None
    log = Log(kind=label(record, "class"))
    log.messages = [as_logged(message, log) for message in as_sent(steps)]
    return log


def _beside_the_request(record: JsonObject) -> JsonObject:
    """In a request's body, `function_call` only chooses a tool."""
    of_request = {*HISTORIES, *WRAPPERS, "function_call"}
    return {key: value for key, value in record.items() if key not in of_request}


def read_log(record: Json) -> Log:
    """A record that is a conversation in itself. Raises `UnreadableLog`."""
    fields = record if isinstance(record, dict) else {}
    if "transcript" in fields:
        return _exported_trial(fields)
    asked = read_input(record)
    if asked is None:
        raise UnreadableLog("it is not a conversation or a span; log the whole request body")
    rest = _beside_the_request(fields)
    answer = first(rest, *_ANSWERS)
    if fields.keys() & {"choices", "candidates"} or isinstance(fields.get("output"), list):
        answer = rest
    log = joined(asked, read_output(answer))
    if not log.call_count and signs.lists_calls(rest):
        log.hides_calls = True
    return log
