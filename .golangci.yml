version: "2"

run:
  build-tags: [clients]

linters:
  default: standard
  enable:
    - errorlint
    - gocritic
    - misspell
    - revive
    - unconvert
  exclusions:
    rules:
      # Nothing useful can be done when closing or printing fails.
      - linters: [errcheck]
        text: 'Error return value of `(.*\.Close|.*Fprint(f|ln)?|os\.Remove(All)?)` is not checked'

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
