version: "2"
linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - unconvert
    - wastedassign
  exclusions:
    presets:
      # Unchecked Close, Flush, Remove and Print calls. Where a Close matters, a checked Sync precedes it.
      - std-error-handling
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
