version: "2"

run:
  build-tags: [clusters]
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - errorlint
    - gocritic
    - misspell
    - revive
    - testifylint
    - unconvert
  settings:
    errorlint:
      # %v is how an error is kept from matching errors.Is, which the outcome classes rely on.
      errorf: false
    revive:
      rules:
        - name: exported
        - name: package-comments
    testifylint:
      disable:
        # A test may go on after a wrong error, to report the server's state too.
        - require-error
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
