"""A target's key and secret headers, read from the environment when they are needed."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from evalmatrix.providers.target import Target

DUMMY_KEY = "no-key"
VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
HEADER_VALUE = re.compile(r"[ -~]*")
_SECRET_HEADER = re.compile("(?i)auth|key|token")


def first_setting(*variables: str) -> str:
    """The value of the first of these environment variables that has one."""
    for variable in variables:
        if value := os.environ.get(variable, "").strip():
            return value
    return ""


def _may_sign_in(target: Target) -> bool:
    """Whether the cloud's own credentials may be used in place of a key. They never go to an address from a file."""
    return bool(target.cloud) and target.official and target.key_variables == target.host.key_variables


def api_key(target: Target) -> str:
    """Returns the target's key. With none set: empty text if the cloud's credentials may be used, else a dummy."""
    key = first_setting(*target.key_variables)
    if key or _may_sign_in(target):
        return key
    return DUMMY_KEY


def header_values(target: Target) -> dict[str, str]:
    values = {}
    for name, written in target.headers.items():
        values[name] = VARIABLE.sub(lambda match: first_setting(match[1]), written)
    return values


def _custom_headers(target: Target) -> dict[str, str]:
    """Returns the custom headers that the vendor's SDK would take from the environment."""
    headers = {}
    if target.official:
        for line in first_setting(f"{target.host.name.upper()}_CUSTOM_HEADERS").splitlines():
            name, _, value = line.partition(":")
            headers[name] = value
    return headers


def secrets_in(headers: Mapping[str, str]) -> Iterator[str]:
    for name, value in headers.items():
        if signed_with := re.match(r"AWS4-\S+ Credential=(\w+)", value):  # the signature itself serves only once
            yield signed_with[1]
        elif value.strip() and _SECRET_HEADER.search(name):
            yield value.split()[-1]


def secret_values(target: Target) -> list[str]:
    """Returns the secrets used for `target`, which must not appear in a message or a trace."""
    in_headers = VARIABLE.findall(" ".join(target.headers.values()))
    variables = [*target.key_variables, *target.host.secret_variables, *in_headers]
    values = list(filter(None, map(first_setting, variables)))
    return [*values, *secrets_in(header_values(target)), *secrets_in(_custom_headers(target))]


def _problem(target: Target, variables: tuple[str, ...], purpose: str) -> Iterator[str]:
    start = f'provider "{target.provider}" needs {" or ".join(variables)} for {purpose}'
    value = first_setting(*variables)
    if not value:
        yield f"{start}; run `export {variables[0]}=...`, or try sim-openai:careful, which needs no key"
    elif not HEADER_VALUE.fullmatch(value):
        yield f"{start}, but the value holds a line break or is not ASCII; copy it again"


def missing_credentials(targets: Iterable[Target]) -> list[str]:
    """A problem for each key or header variable that is unset or cannot be sent."""
    problems: list[str] = []
    for target in targets:
        if target.key_variables and api_key(target):
            problems += _problem(target, target.key_variables, "its key")
        for header, written in target.headers.items():
            for variable in VARIABLE.findall(written):
                problems += _problem(target, (variable,), f'its header "{header}"')
    return list(dict.fromkeys(problems))


def plain_headers(target: Target) -> dict[str, str]:
    """Returns the headers whose names do not suggest a credential. A proxy may choose the model by them."""
    return {name: value for name, value in target.headers.items() if not _SECRET_HEADER.search(name)}
