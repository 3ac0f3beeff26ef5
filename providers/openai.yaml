# OpenAI, through the Responses API. The key is read from OPENAI_API_KEY.
# Every key is explained in docs/reference/providers.md.
protocol: openai-responses

# Concurrency and rate limits are found as a run goes. To fix them instead:
# concurrency: 16
# requests_per_minute: 500
# tokens_per_minute: 500000

# Any model works without an entry, as in `-t openai:gpt-6-luna`. An entry gives it a short name and settings.
models:
  luna:
    id: gpt-6-luna
  sol:
    id: gpt-6.2-sol
  sol-low:
    id: gpt-6.2-sol
    params: {reasoning: {effort: low}}
  astra:
    id: gpt-6.3-astra
