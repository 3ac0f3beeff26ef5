"""The hosts that are known by name. A provider file with a `base_url` stands in for its protocol's vendor."""

from typing import NamedTuple


class Host(NamedTuple):
    name: str
    price_list: str  # genai-prices' provider id
    key_variables: tuple[str, ...]  # the first that is set wins
    url_variable: str
    url: str


OPENAI = Host("openai", "openai", ("OPENAI_API_KEY",), "OPENAI_BASE_URL", "https://api.openai.com/v1")
ANTHROPIC = Host("anthropic", "anthropic", ("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL", "https://api.anthropic.com")
GOOGLE = Host(
    "google",
    "google",
    ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "GOOGLE_GEMINI_BASE_URL",
    "https://generativelanguage.googleapis.com",
)

# Each protocol's own host.
VENDORS: dict[str, Host] = {
    "openai-responses": OPENAI,
    "openai-chat": OPENAI,
    "anthropic": ANTHROPIC,
    "gemini": GOOGLE,
}
