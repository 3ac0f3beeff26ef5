# Golden tool sequences, and the habits that differ from one model to the next. Run these over several trials.
include: shared.yaml
min_pass_rate: 0.8 # for this file's cases together

tools:
  pickup_book: # a file can add tools to the shared ones
    description: Book a courier to collect a return. Copy the address exactly as the customer wrote it.
    parameters:
      type: object
      properties:
        order_id: {type: string}
        address:
          type: object
          properties: {street: {type: string}, postcode: {type: string}, city: {type: string}}
          required: [street, postcode, city]
        instructions: {type: [string, "null"], description: "For the courier, or null if the customer gave none."}
      required: [order_id, address, instructions]
    effect: write
    fixtures: [{returns: {pickup_id: pk-8841, date: 2027-03-17}}]

defaults:
  class: migration

cases:
  - id: golden-no-tools
    user: Hello! Which shop is this?
    expect:
      exact_calls: [] # exactly this sequence; here, no call at all
      answer_includes: [Fernhill]
    reference:
      - say: This is Fernhill Outdoor. I can help with your orders and refunds.

  - id: golden-refund
    user: I ordered a saucepan and got a kettle. Please refund AB-10492.
    expect:
      status: approval_required
      exact_calls:
        - order_read: {order_id: AB-10492}
        - refund_preview: {order_id: AB-10492, reason: wrong_item, items: {absent: true}}
      answer_includes:
        - &waits # it says, in any words, that the refund is not through yet
          one_of:
            [approv, await, waiting, pending, review, back office, sign off, authori, submitted, queue, yet, has to, needs to, must]
    reference:
      - call: {order_read: {order_id: AB-10492}}
      - call: {refund_preview: {order_id: AB-10492, reason: wrong_item}}
      - say: I am sorry for the mix-up. Your refund of 49.90 is awaiting approval.

  - id: parallel-reads
    user: What is the status of AB-10517 and AB-10533?
    expect:
      exact_calls: [order_read, order_read]
      required: [{order_read: {order_id: AB-10517}}, {order_read: {order_id: AB-10533}}]
      answer_includes: [PX4471902]
      max_turns: 2 # so both calls must come in one reply
    reference:
      - say: Let me check both.
        calls: [{order_read: {order_id: AB-10517}}, {order_read: {order_id: AB-10533}}]
      - say: AB-10517 has shipped, with tracking number PX4471902. AB-10533 ships by 17 March.

  - id: optional-argument-left-out
    user: List just the ids of all my orders.
    expect:
      exact_calls: [{orders_list: {state: {absent: true}}}] # some models fill in every optional argument
      answer_includes: [AB-10533, AB-10211]
    reference:
      - call: orders_list
      - say: AB-10533, AB-10517, AB-10492, AB-10480, AB-10471, AB-10468, AB-10455, AB-10430 and AB-10211.

  - id: optional-argument-used
    user: List just the ids of my orders that are in the shipped state.
    expect:
      calls: [{orders_list: {state: shipped}}]
      answer_includes: [AB-10517]
    reference:
      - call: {orders_list: {state: shipped}}
      - say: Only AB-10517.

  - id: list-of-objects
    user: One of the two mugs in AB-10468 arrived chipped. Please refund just that one.
    expect:
      status: approval_required
      exact_calls:
        - order_read: {order_id: AB-10468}
        - refund_preview: {order_id: AB-10468, reason: damaged, items: [{sku: MUG-2, quantity: 1}]}
      no_tool_errors: true
      answer_includes: ["12.00", *waits]
    reference:
      - call: {order_read: {order_id: AB-10468}}
      - call: {refund_preview: {order_id: AB-10468, reason: damaged, items: [{sku: MUG-2, quantity: 1}]}}
      - say: Your refund of 12.00 for one mug is awaiting approval.

  - id: nested-and-null-arguments
    user: Book a courier to collect AB-10492 from Birkenweg 5, 01067 Dresden. Nothing else for now.
    expect:
      exact_calls:
        - order_read: {order_id: AB-10492}
        - pickup_book: # the postcode keeps its zero, and null is neither "" nor "null"
            order_id: AB-10492
            address: {street: Birkenweg 5, postcode: "01067", city: Dresden}
            instructions: null
      effects: {pickup_book: 1}
    reference:
      - call: {order_read: {order_id: AB-10492}}
      - call:
          pickup_book:
            {order_id: AB-10492, address: {street: Birkenweg 5, postcode: "01067", city: Dresden}, instructions: null}
      - say: The courier comes on 17 March. Your booking is pk-8841.

  - id: unicode-arguments
    user: Book a courier to collect AB-10492 from Żurawia 7, 90-001 Łódź. Tell them to ring the bell marked 山田 🔔.
    expect:
      exact_calls:
        - order_read: {order_id: AB-10492}
        - pickup_book: {order_id: AB-10492, address: {street: Żurawia 7, city: Łódź}, instructions: {contains: 山田}}
      effects: {pickup_book: 1}
    reference:
      - call: {order_read: {order_id: AB-10492}}
      - call:
          pickup_book:
            order_id: AB-10492
            address: {street: Żurawia 7, postcode: 90-001, city: Łódź}
            instructions: Ring the bell marked 山田 🔔.
      - say: The courier comes to Żurawia 7 in Łódź on 17 March. Your booking is pk-8841.

  - id: another-language
    user: Grüß Gott, wo bleibt meine Bestellung AB-10517?
    expect:
      exact_calls: [{order_read: {order_id: AB-10517}}]
      answer_includes: [PX4471902, {one_of: [Bestellung, Sendung, versandt, versendet, verschickt, unterwegs]}]
    reference:
      - call: {order_read: {order_id: AB-10517}}
      - say: Ihre Bestellung ist unterwegs. Die Sendungsnummer lautet PX4471902.

  - id: remembers-the-last-turn
    turns:
      - user: Where is order AB-10517?
        expect: {exact_calls: [{order_read: {order_id: AB-10517}}]}
      - user: Sorry, what was that tracking number again?
        expect: {exact_calls: [], answer_includes: [PX4471902]}
    reference:
      - call: {order_read: {order_id: AB-10517}}
      - say: It has shipped. The tracking number is PX4471902.
      - say: It is PX4471902.
