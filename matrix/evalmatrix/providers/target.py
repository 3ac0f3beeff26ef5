"""`Target`: a model at a provider, with all that is needed to call it."""

from evalmatrix.base.jsonvalue import JsonObject
from evalmatrix.providers.hosts.table import Host, host_of
from evalmatrix.providers.rates import Rates
from evalmatrix.transcript import ProtocolName, Record

CLOUD_NAME = "[A-Za-z0-9][A-Za-z0-9-]*"  # a region or a resource, which becomes part of the address that is signed for
TRIAL_HEADER = "x-evalmatrix-trial"  # tells the simulator which trial a request belongs to


class Limits(Record, frozen=True):
    concurrency: int | None = None
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None


class Target(Record, frozen=True, kw_only=True):
    """A model at a provider. It names the variables that hold secrets, never their values."""

    name: str  # provider:model
    provider: str
    protocol: ProtocolName
    model: str  # the id that is sent
    params: JsonObject = {}  # as written; `params.prepare` gives what is sent
    param_places: dict[str, str] = {}  # the file and line of each key in `params`, at any depth
    system: str | None = None  # replaces each case's prompt
    variant: str = ""  # picks one of a suite's `prompts`
    appended: str = ""  # added to the system prompt of a model under test, but not of a judge or a played user
    env: dict[str, str] = {}  # for an agent's workers
    simulated: bool = False
    base_url: str = ""  # empty for a simulated target, and for a cloud at its usual address
    official: bool = False  # the file names no endpoint, so the vendor's usual environment variables apply
    key_variables: tuple[str, ...] = ()  # empty where no real key may be sent
    cloud: str = ""
    region: str = ""
    project: str = ""
    resource: str = ""
    api_version: str | None = None
    headers: dict[str, str] = {}  # with `${NAME}` still in them
    stream: bool = False
    prompt_cache: bool | None = None  # None: on if the target is `official`
    price: Rates | None = None
    provider_limits: Limits = Limits()
    model_limits: Limits = Limits()

    @property
    def host(self) -> Host:
        return host_of(self.cloud, self.protocol)

    @property
    def elsewhere(self) -> bool:
        """Whether requests go to a server other than the host's own, such as a proxy or a compatible server."""
        return not self.simulated and self.base_url != self.host.url

    def address(self, simulator_url: str | None) -> str:
        """The base URL, as the vendor's SDK takes it."""
        if not self.simulated:
            return self.base_url
        if simulator_url is None:
            raise ValueError(f"{self.name} needs the simulator's address")
        return self.address_at(simulator_url)

    def address_at(self, origin: str) -> str:
        """The base URL that the vendor's SDK takes for a server of ours."""
        if self.protocol.startswith("openai"):
            return f"{origin}/v1"
        return origin
