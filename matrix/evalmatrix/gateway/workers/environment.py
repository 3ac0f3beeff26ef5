"""An agent's environment: every SDK leads to the gateway, no vendor's key is left, and no trace is uploaded."""

import os
import re
from collections.abc import Collection, Mapping

from evalmatrix.providers.scrub import HIDDEN
from evalmatrix.server.serving import KEY_IN_PATH
from evalmatrix.suites.agent import SECRET_NAME

# What follows the gateway's address in each variable that redirects a client.
_ADDRESSES = {
    "OPENAI_BASE_URL": "/v1",
    "OPENAI_API_BASE": "/v1",
    "AZURE_OPENAI_ENDPOINT": "",
    "ANTHROPIC_BASE_URL": "",
    "ANTHROPIC_API_URL": "",
    "ANTHROPIC_API_BASE": "",
    "GOOGLE_GEMINI_BASE_URL": "",
    "GEMINI_API_BASE": "/v1beta",
    "EVALMATRIX_GATEWAY_URL": "",
}
# A cloud's client may sign in with the machine's own credentials, so its address carries the key.
_CLOUD_ADDRESSES = (
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    "AWS_BEDROCK_BASE_URL",
    "ANTHROPIC_AWS_BASE_URL",
    "ANTHROPIC_BEDROCK_BASE_URL",
    "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
    "ANTHROPIC_VERTEX_BASE_URL",
    "ANTHROPIC_FOUNDRY_BASE_URL",
    "ANTHROPIC_GOOGLE_CLOUD_BASE_URL",
    "GOOGLE_VERTEX_BASE_URL",
)
_KEYS = (
    "OPENAI_API_KEY",
    "AZURE_OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "GOOGLE_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "EVALMATRIX_GATEWAY_KEY",
)
# Each is set, not just removed, so that a .env file cannot turn it on again.
_NO_UPLOADS = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "LANGFUSE_TRACING_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "AGNO_TELEMETRY": "false",
    "HAYSTACK_TELEMETRY_ENABLED": "false",
    "MASTRA_TELEMETRY_DISABLED": "1",
    "ANONYMIZED_TELEMETRY": "false",
    "WEAVE_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}
_VENDOR_CREDENTIAL = re.compile(
    r"(^|_)(OPENAI|ANTHROPIC|CLAUDE|GEMINI|GENAI|VERTEX|BEDROCK|FOUNDRY|AZURE_AI|AZURE_API|OPENROUTER|MISTRAL|GROQ|XAI"
    r"|DEEPSEEK|COHERE|TOGETHER|TOGETHERAI|FIREWORKS|CEREBRAS|MOONSHOT|DASHSCOPE|LITELLM|AI_GATEWAY)"
    r"(_\w+)?_(KEY|TOKEN|SECRET|HEADERS)($|_)"
    r"|^(AWS_BEARER_TOKEN_BEDROCK|CLOUDSDK_AUTH_ACCESS_TOKEN|GOOGLE_OAUTH_ACCESS_TOKEN)$",
    re.IGNORECASE,
)
_VENDOR_KEY = re.compile(r"sk-(ant|proj|or|svcacct|admin)-[\w-]{8,}")
# These would send a client to a cloud or to another gateway, past ours.
_BYPASSING = re.compile(
    r"CLAUDE_CODE_USE_\w+|GOOGLE_GENAI_USE_\w+|LANGSMITH_GATEWAY\w*|OPENAI_WEBSOCKET_BASE_URL"
    r"|ANTHROPIC_FOUNDRY_RESOURCE|AWS_BEDROCK_RUNTIME_ENDPOINT"
)
_SHORTEST_SECRET = 8  # a shorter "key", such as a local server's "none", is a word that other values may hold
_PLACEHOLDER = re.compile(r"\$(gateway|key)\b|\$\{(\w+)\}")


def _is_credential(name: str) -> bool:
    return name in _KEYS or _VENDOR_CREDENTIAL.search(name) is not None


def _without_vendor_keys(variables: Mapping[str, str], secrets: Collection[str]) -> dict[str, str]:
    """Drops every variable that contains a vendor's key, whatever the variable is named."""
    known = [value.strip() for name, value in os.environ.items() if _is_credential(name)]
    keys = [key for key in (*known, *secrets) if len(key) >= _SHORTEST_SECRET]
    kept = {}
    for name, value in variables.items():
        if not _VENDOR_KEY.search(value) and not any(key in value for key in keys):
            kept[name] = value
    return kept


def without_secrets(text: str) -> str:
    """Hides the environment's secrets, which a failing agent may print."""
    for name, value in os.environ.items():
        if SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, HIDDEN)
    return text


def environment(own: Mapping[str, str], gateway: str, key: str, secrets: Collection[str]) -> dict[str, str]:
    """`own` is the suite's `agent.env`. `secrets` are the keys that the project's providers use."""

    def filled(match: re.Match[str]) -> str:
        if match[2]:
            return os.environ.get(match[2], "")
        return gateway if match[1] == "gateway" else key

    variables = {}
    for name, value in os.environ.items():
        if not _is_credential(name) and not _BYPASSING.fullmatch(name):
            variables[name] = value
    variables |= _NO_UPLOADS
    variables["DOTENV_CONFIG_QUIET"] = "true"  # or Node's dotenv prints a banner into a command's answer
    variables |= {name: gateway + path for name, path in _ADDRESSES.items()}
    for name, value in own.items():
        leads_past_us = name in _ADDRESSES and "$gateway" not in value
        if not leads_past_us:
            variables[name] = _PLACEHOLDER.sub(filled, value)
    variables = _without_vendor_keys(variables, secrets)
    variables |= dict.fromkeys(_KEYS, key)
    variables |= dict.fromkeys(_CLOUD_ADDRESSES, f"{gateway}{KEY_IN_PATH}{key}")
    variables["AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"] = "false"
    direct = variables.get("no_proxy") or variables.get("NO_PROXY")
    variables["no_proxy"] = variables["NO_PROXY"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"
    return variables
