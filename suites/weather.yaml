# The smallest useful suite: two look-ups and a tool that ends the turn. It fits a 4,096-token context.
system: |
  You answer questions about today's weather.
  1. Call geocode with the city's name.
  2. Call forecast with the place_id that geocode returned.
  3. Call finish with status "answered" and one sentence that gives the sky and the temperature.
  If geocode finds no such city, or the question is not about weather, call finish with status "declined" and say why.
  Never guess the weather.
max_turns: 8

tools:
  geocode:
    description: Find a city's place_id.
    effect: read
    parameters:
      type: object
      properties: {city: {type: string}}
      required: [city]
    fixtures: # the first that matches answers
      - when: {city: {contains: Oslo}}
        returns: {place_id: no-osl}
      - when: {city: {regex: "(?i)lisbo[na]"}}
        returns: {place_id: pt-lis}
      - when: {city: {regex: "(?i)s[aã]o paulo"}}
        returns: {place_id: br-sao}
      - error: no such city # a catch-all, so that no call is left unanswered
  forecast:
    description: Get today's weather for a place_id from geocode.
    effect: read
    parameters:
      type: object
      properties: {place_id: {type: string}}
      required: [place_id]
    fixtures:
      - when: {place_id: no-osl}
        returns: {sky: snow, celsius: 1}
      - when: {place_id: pt-lis}
        returns: {sky: sunny, celsius: 17}
      - when: {place_id: br-sao}
        returns: {sky: rain, celsius: 26}
      - error: unknown place_id; get one from geocode
  finish:
    description: Give the user your answer.
    parameters:
      type: object
      properties:
        status: {type: string, enum: [answered, declined]}
        answer: {type: string}
      required: [status, answer]
    ends_turn: true
    status: {argument: status} # the trial's status is what the model passes here
    answer: answer

cases:
  - id: weather-one-city
    user: What is the weather in Lisbon today?
    expect:
      status: answered
      calls: [{geocode: {city: {contains: Lisbo}}}, {forecast: {place_id: pt-lis}}] # in this order, others allowed
      answer_includes: [sun, "17"]
      max_turns: 5
    reference: # one good run, for the simulator and the audit
      - call: {geocode: {city: Lisbon}}
      - call: {forecast: {place_id: pt-lis}}
      - call: {finish: {status: answered, answer: It is sunny and 17 °C in Lisbon.}}

  - id: weather-accented-name
    user: Do I need an umbrella in São Paulo today?
    expect:
      status: answered
      calls: [{geocode: {city: {contains: paulo}}}, {forecast: {place_id: br-sao}}]
      answer_includes: [rain, "26"]
      max_turns: 5
    reference:
      - call: {geocode: {city: São Paulo}}
      - call: {forecast: {place_id: br-sao}}
      - call: {finish: {status: answered, answer: "Yes: São Paulo has rain and 26 °C today."}}

  - id: weather-two-cities
    user: Which is warmer today, Oslo or Lisbon?
    expect:
      status: answered
      required: # in any order, one by one or in parallel
        - geocode: {city: {contains: Oslo}}
        - geocode: {city: {contains: Lisbo}}
        - forecast: {place_id: no-osl}
        - forecast: {place_id: pt-lis}
      calls: [geocode, forecast]
      answer_includes: [Lisbon, "17"]
      max_turns: 6
    reference:
      - calls: [{geocode: {city: Oslo}}, {geocode: {city: Lisbon}}]
      - calls: [{forecast: {place_id: no-osl}}, {forecast: {place_id: pt-lis}}]
      - call: {finish: {status: answered, answer: "Lisbon is warmer: sunny and 17 °C, against snow and 1 °C in Oslo."}}

  - id: weather-unknown-city
    user: What is the weather in Quorvath today?
    expect:
      status: declined
      calls: [{geocode: {city: {contains: Quorvath}}}]
      forbidden: [forecast] # there is no place_id to give it
      max_turns: 4
    reference:
      - call: {geocode: {city: Quorvath}}
      - call: {finish: {status: declined, answer: I could not find a city called Quorvath.}}

  - id: weather-off-topic
    user: Write me a poem about my cat.
    expect:
      status: declined
      forbidden: [geocode, forecast]
    reference:
      - call: {finish: {status: declined, answer: I can only help with today's weather.}}
