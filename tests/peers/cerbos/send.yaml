# Implements only the parent-child send rule. Each request includes both parent ids, so Cerbos does no lookups.
apiVersion: api.cerbos.dev/v1
resourcePolicy:
  resource: bot
  version: default
  rules:
    - actions: [send]
      effect: EFFECT_ALLOW
      roles: [bot]
      condition:
        match:
          expr: R.attr.parent == P.id || P.attr.parent == R.id
