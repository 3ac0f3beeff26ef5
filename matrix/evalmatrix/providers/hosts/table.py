"""The hosts that are known by name. A provider file with a `base_url` stands in for its protocol's vendor."""

from typing import Literal, NamedTuple, TypeAlias

from evalmatrix.transcript import ProtocolName

CloudName: TypeAlias = Literal["bedrock", "bedrock-mantle", "vertex", "foundry"]


class Host(NamedTuple):
    name: str  # also the name of its module in this package, which defines `connect` and, for a cloud, `address`
    price_list: str  # genai-prices' provider id
    key_variables: tuple[str, ...]  # the first that is set wins
    url_variable: str
    url: str = ""  # a cloud's depends on the region or resource
    region_variables: tuple[str, ...] = ()
    secret_variables: tuple[str, ...] = ()  # hold a cloud's own credentials, which are used if no key is set


OPENAI = Host("openai", "openai", ("OPENAI_API_KEY",), "OPENAI_BASE_URL", "https://api.openai.com/v1")
ANTHROPIC = Host("anthropic", "anthropic", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL", "https://api.anthropic.com")
GOOGLE = Host(
    "google",
    "google",
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "GOOGLE_GEMINI_BASE_URL",
    "https://generativelanguage.googleapis.com",
)
_BEDROCK = Host(
    "bedrock",
    "aws",
    ("AWS_BEARER_TOKEN_BEDROCK",),
    "ANTHROPIC_BEDROCK_BASE_URL",
    region_variables=("AWS_REGION", "AWS_DEFAULT_REGION"),
    secret_variables=("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
)
_CLAUDE_ON_VERTEX = Host(
    "vertex",
    "google",
    ("CLOUDSDK_AUTH_ACCESS_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN"),
    "ANTHROPIC_VERTEX_BASE_URL",
    region_variables=("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION"),
)
_GEMINI_ON_VERTEX = _CLAUDE_ON_VERTEX._replace(
    url_variable="GOOGLE_VERTEX_BASE_URL", region_variables=("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION")
)
_FOUNDRY = Host(
    "foundry",
    "azure",
    ("ANTHROPIC_FOUNDRY_API_KEY",),
    "ANTHROPIC_FOUNDRY_BASE_URL",
    secret_variables=("AZURE_CLIENT_SECRET",),
)

# Each protocol's own host.
VENDORS: dict[str, Host] = {
    "openai-responses": OPENAI,
    "openai-chat": OPENAI,
    "anthropic": ANTHROPIC,
    "gemini": GOOGLE,
}

# Each cloud's hosts, by the protocols that it speaks.
CLOUDS: dict[str, dict[ProtocolName, Host]] = {
    "bedrock": {"anthropic": _BEDROCK},
    "bedrock-mantle": {"anthropic": _BEDROCK._replace(url_variable="ANTHROPIC_BEDROCK_MANTLE_BASE_URL")},
    "vertex": {"anthropic": _CLAUDE_ON_VERTEX, "gemini": _GEMINI_ON_VERTEX},
    "foundry": {"anthropic": _FOUNDRY},
}


def host_of(cloud: str, protocol: ProtocolName) -> Host:
    return CLOUDS[cloud][protocol] if cloud else VENDORS[protocol]


def every_host() -> list[Host]:
    hosts = [OPENAI, ANTHROPIC, GOOGLE]
    for cloud in CLOUDS.values():
        hosts += cloud.values()
    return hosts
