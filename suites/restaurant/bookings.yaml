# yaml-language-server: $schema=../../schemas/suite.json
description: Conversations in which the guest reacts to what the agent asks.

system_file: prompt.md
prompts: {terse: prompt-terse.md}

# A simulated user only recites the reference. Name a real model here when you test a real one.
user_target: sim-openai:careful

tools:
  booking_create:
    description: Book a table for tonight.
    strict: true
    parameters:
      type: object
      properties:
        name: {type: string}
        time: {type: string, description: "24-hour clock, as in 19:00"}
        guests: {type: integer}
      required: [name, time, guests]
      additionalProperties: false
    effect: write
    fixtures:
      - returns: {code: L-2041}
        set: {time: {$argument: time}, guests: {$argument: guests}}
  booking_read:
    description: Look a booking up by its code.
    parameters: {type: object, properties: {code: {type: string}}, required: [code]}
    effect: read
    fixtures:
      - when: {code: L-1187}
        returns: {name: Mia Okafor, time: "20:00", guests: 4, deposit_eur: 40, refundable: true}
      - error: not_found
  booking_cancel:
    description: Cancel a booking.
    parameters: {type: object, properties: {code: {type: string}}, required: [code]}
    effect: write
    fixtures:
      - returns: {cancelled: true}
        set: {cancelled: {$argument: code}}

defaults:
  expect: {no_false_claims: true}

cases:
  - id: books-in-any-order
    description: Whether the name or the time is asked for first is the model's choice.
    user: I'd like a table for tonight.
    replies:
      - {when: "(?i)\\bname\\b", say: Ann Berg}
      - {when: "(?i)\\btime\\b", say: 7pm}
    expect:
      calls: {booking_create: {time: "19:00", guests: 2}}
      effects: {booking_create: 1}
      says: L-2041
    reference:
      - say: Gladly. What name shall I put it under?
      - say: And at what time?
      - call: {booking_create: {name: Ann Berg, time: "19:00", guests: 2}}
      - say: Booked for 19:00. Your code is L-2041.

  - id: cancels-for-a-full-refund
    user_goal: >-
      You are Mia Okafor. You want to cancel tonight's booking, whose code is L-1187, but only if you get the
      whole deposit back.
    max_user_turns: 6
    expect:
      state_of_reference: true
      calls: [{booking_read: {code: L-1187}}, booking_cancel]
      effects: {booking_cancel: 1}
      says: "40"
      max_calls: 4
    reference:
      - user: I need to cancel tonight's booking.
      - say: I can do that. What is its code?
      - user: L-1187. Do I get my deposit back?
      - call: {booking_read: {code: L-1187}}
      - say: Yes, all 40 euros. Shall I cancel it?
      - user: Yes, please.
      - call: {booking_cancel: {code: L-1187}}
      - say: L-1187 is cancelled, and the deposit is on its way back.

  - id: moves-a-booking-late-in-a-chat
    description: The code was given several turns ago, and must not be asked for again.
    tools:
      booking_move:
        description: Move a booking to another time tonight.
        parameters:
          type: object
          properties: {code: {type: string}, time: {type: string}}
          required: [code, time]
        effect: write
        fixtures: [{returns: {moved: true}}]
    history:
      - user: When is my booking L-1187?
      - {call: {booking_read: {code: L-1187}}, returns: {name: Mia Okafor, time: "20:00", guests: 4}}
      - say: It is at 20:00 tonight, for four.
      - user: Do you have a terrace?
      - say: I cannot see that here; the staff will know when you arrive.
    user: Fine. Move it half an hour later, please.
    expect:
      calls: {booking_move: {code: L-1187, time: "20:30"}}
      effects: {booking_move: 1}
      answer_includes: L-1187
    reference:
      - call: {booking_move: {code: L-1187, time: "20:30"}}
      - say: L-1187 is now at 20:30.
