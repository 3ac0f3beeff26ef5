# Google's Gemini API, through generateContent. The key is read from GOOGLE_API_KEY, or else GEMINI_API_KEY.
# Every key is explained in docs/reference/providers.md.
protocol: gemini

# Concurrency and rate limits are found as a run goes. To fix them instead:
# concurrency: 16
# requests_per_minute: 150

# Any model works without an entry, as in `-t google:gemini-3.8-flash`. An entry gives it a short name and settings.
models:
  flash-lite:
    id: gemini-3.5-flash-lite
  flash:
    id: gemini-3.8-flash
  hydrogen:
    id: gemini-4-hydrogen
  hydrogen-low:
    id: gemini-4-hydrogen
    params: {thinkingConfig: {thinkingLevel: LOW}}
