# yaml-language-server: $schema=../schemas/provider.json
# Set GEMINI_API_KEY, then: evalmatrix run -t google:gemini-3.8-flash
protocol: gemini
# requests_per_minute: 500
