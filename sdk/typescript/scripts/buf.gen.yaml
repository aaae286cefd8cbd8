version: v2
plugins:
  - local: node_modules/.bin/protoc-gen-es
    out: generated
    opt: [target=ts, import_extension=js]
    strategy: all
  - local: [node, scripts/index_plugin.ts]
    out: generated
    opt: [target=ts]
    strategy: all
