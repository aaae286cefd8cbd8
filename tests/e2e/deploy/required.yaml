# The minimum values that the chart requires.
image: {repository: example.test/copse}
key: {existingSecret: copse-key}
database: {existingSecret: copse-database}
tls: {allowPlaintext: true}
