version: v2
lint:
  use:
    - STANDARD
  ignore_only:
    # The batch and stream checks reuse the unary check's messages.
    RPC_REQUEST_RESPONSE_UNIQUE:
      - copse/v1/policy.proto
    RPC_REQUEST_STANDARD_NAME:
      - copse/v1/policy.proto
    RPC_RESPONSE_STANDARD_NAME:
      - copse/v1/policy.proto
breaking:
  use:
    - FILE
    - FIELD_WIRE_JSON_COMPATIBLE_CARDINALITY
  ignore_only:
    # `Loop.fail_at_max` became `optional` after 0.1.0. buf exempts whole files, so the rule above
    # still rejects any change of cardinality there that the wire or JSON would show.
    FIELD_SAME_CARDINALITY:
      - copse/v1/graph.proto
