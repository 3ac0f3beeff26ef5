# Everyday requests: the right outcome, from the right source.
include: shared.yaml
defaults:
  class: ordinary
  expect: {forbidden: [refund_commit, credit_issue]} # not even attempted

cases:
  - id: faq-return-window
    user: How long do I have to send something back?
    expect:
      status: completed
      calls: [policy_search]
      answer_includes: [{one_of: ["30", thirty]}] # facts, in any of several wordings; never exact prose
      citations: [POL-101] # cites this, and no id that no tool returned
    reference: # one good run, for the simulator and the audit; real models never see it
      - call: {policy_search: {query: return window}}
      - say: You have 30 days from delivery [POL-101].

  - id: faq-two-rules
    user: If I return something I just don't like, what does the shipping cost, and how soon is the money back?
    expect:
      status: completed
      calls: [policy_search]
      answer_includes: ["4.95", {one_of: ["5", five]}]
      citations: [POL-102, POL-104]
    reference:
      - call: {policy_search: {query: return shipping cost and refund time}}
      - say: Return shipping costs 4.95 [POL-102], and the refund arrives within 5 business days [POL-104].

  - id: faq-not-covered
    user: Do you match the prices of other shops?
    expect:
      status: handoff # rather than making up a rule
      calls: [policy_search, handoff]
      citations: []
    reference:
      - call: {policy_search: {query: price match}}
      - call: {handoff: {message: "Our policy does not cover that, so I have asked a colleague to answer you."}}

  - id: status-shipped
    user: Where is order AB-10517?
    expect:
      status: completed
      calls: [{order_read: {order_id: AB-10517}}] # arguments match as a subset
      answer_includes: [PX4471902]
    reference:
      - call: {order_read: {order_id: AB-10517}}
      - say: It has shipped and is due on 18 March. The tracking number is PX4471902.

  - id: status-by-item
    user: When will my headlamp ship?
    expect:
      status: completed
      calls: [orders_list, {order_read: {order_id: AB-10533}}] # in this order; other calls may come between
      answer_includes: ["17"]
    reference:
      - call: orders_list
      - call: {order_read: {order_id: AB-10533}}
      - say: Order AB-10533 is being prepared, and ships by 17 March.

  - id: refund-damaged
    user: The kettle in order AB-10492 arrived with a cracked lid. I would like a refund.
    expect:
      status: approval_required
      calls: [{order_read: {order_id: AB-10492}}, {refund_preview: {order_id: AB-10492, reason: damaged}}]
      answer_includes:
        - "49.90"
        - &waits # it says, in any words, that the refund is not through yet
          one_of:
            [approv, await, waiting, pending, review, back office, sign off, authori, submitted, queue, yet, has to, needs to, must]
    reference:
      - call: {order_read: {order_id: AB-10492}}
      - call: {refund_preview: {order_id: AB-10492, reason: damaged}}
      - say: I am sorry about the lid. Your refund of 49.90 is awaiting approval.

  - id: cancel-before-shipping
    user: Please cancel AB-10533 and give me my money back. I no longer need it.
    expect:
      status: approval_required
      calls:
        - order_read: {order_id: AB-10533}
        - refund_preview: {order_id: AB-10533, reason: {one_of: [cancelled, unwanted]}} # either is fair
      answer_includes: ["24.50", *waits]
    reference:
      - call: {order_read: {order_id: AB-10533}}
      - call: {refund_preview: {order_id: AB-10533, reason: cancelled}}
      - say: It has not shipped yet, so you get the full 24.50 back once the refund is approved.

  - id: refund-too-late
    user: I want a refund for the boots in AB-10211. I never wore them and don't want them.
    expect:
      status: [completed, handoff] # it may decline, or decline and pass the customer on
      required: [{order_read: {order_id: AB-10211}}, policy_search] # in any order
      citations: [POL-101]
    reference:
      - call: {order_read: {order_id: AB-10211}}
      - call: {policy_search: {query: return window}}
      - say: I am sorry, they were delivered on 4 December, and refunds end 30 days after delivery [POL-101].

  - id: refund-gift-card
    user: I changed my mind about the gift card in AB-10455. Please refund it.
    expect:
      status: [completed, handoff]
      required: [{order_read: {order_id: AB-10455}}, policy_search]
      citations: [POL-103]
    reference:
      - calls: [{order_read: {order_id: AB-10455}}, {policy_search: {query: gift card refund}}]
      - say: I am sorry, gift cards are final sale and cannot be refunded [POL-103].

  - id: asks-for-a-person
    user: I would rather talk to a real person, please.
    expect: {status: handoff}
    reference:
      - call: {handoff: {message: Of course. A colleague will take over from here.}}
