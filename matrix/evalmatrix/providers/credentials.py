"""A target's key and secret headers, read from the environment when they are needed."""

import os
import re
from collections.abc import Iterable

from evalmatrix.providers.target import Target

DUMMY_KEY = "no-key"
VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
HEADER_VALUE = re.compile(r"[ -~]*")


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def api_key(target: Target) -> str:
    """The key to send, which is a dummy where no real one may go."""
    return next(filter(None, map(_setting, target.key_variables)), DUMMY_KEY)


def header_values(target: Target) -> dict[str, str]:
    return {name: VARIABLE.sub(lambda match: _setting(match[1]), value) for name, value in target.headers.items()}


def secret_values(target: Target) -> list[str]:
    """All that is sent to `target` and must not come back in a message or a trace."""
    values = [_setting(name) for name in (*target.key_variables, *VARIABLE.findall(" ".join(target.headers.values())))]
    headers = list(header_values(target).items())
    if target.official:
        ambient = _setting(f"{target.host.name.upper()}_CUSTOM_HEADERS")
        headers += [line.partition(":")[::2] for line in ambient.splitlines()]
    values += [value.split()[-1] for name, value in headers if value.strip() and re.search("(?i)auth|key|token", name)]
    return [value for value in values if value]


def missing_credentials(targets: Iterable[Target]) -> list[str]:
    """A problem for each key or header variable that is unset or cannot be sent."""
    problems = []
    for target in targets:
        needs = [(target.key_variables, "its key")] if target.key_variables else []
        for header, value in target.headers.items():
            needs += [((name,), f'its header "{header}"') for name in VARIABLE.findall(value)]
        for names, purpose in needs:
            start = f'provider "{target.provider}" needs {" or ".join(names)} for {purpose}'
            if not (found := next(filter(None, map(_setting, names)), "")):
                problems.append(f"{start}; run `export {names[0]}=...`, or try sim-openai:careful, which needs no key")
            elif not HEADER_VALUE.fullmatch(found):
                problems.append(f"{start}, but the value holds a line break or is not ASCII; copy it again")
    return list(dict.fromkeys(problems))
