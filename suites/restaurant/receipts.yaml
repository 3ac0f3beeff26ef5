# yaml-language-server: $schema=../../schemas/suite.json
description: Reading a supplier's paperwork into the shape that the bookkeeping program takes.

system: Read the attached document. Give the supplier's name and the total to pay.

output_schema:
  type: object
  properties:
    supplier: {type: string}
    total: {type: number}
  required: [supplier, total]
  additionalProperties: false

cases:
  - id: reads-a-receipt
    user: Please enter this receipt.
    attachments: receipt.png
    expect:
      output: {supplier: {regex: "(?i)harbour"}, total: 31.5}
    reference:
      - say: '{"supplier": "Harbour Greens", "total": 31.5}'

  - id: reads-an-invoice
    user: Please enter this invoice.
    attachments: invoice.pdf
    expect:
      output: {supplier: {regex: "(?i)northside"}, total: 186}
    reference:
      - say: '{"supplier": "Northside Linen", "total": 186}'
