# Anthropic, through the Messages API. The key is read from ANTHROPIC_API_KEY.
# Every key is explained in docs/reference/providers.md.
protocol: anthropic

# Concurrency and rate limits are found as a run goes. To fix them instead:
# concurrency: 16
# requests_per_minute: 50

# Any model works without an entry, as in `-t anthropic:claude-haiku-5-5`. An entry gives it a short name and settings.
models:
  haiku:
    id: claude-haiku-5-5
  sonnet:
    id: claude-sonnet-5-6
  sonnet-low:
    id: claude-sonnet-5-6
    params: {output_config: {effort: low}}
  opus:
    id: claude-opus-5-6
