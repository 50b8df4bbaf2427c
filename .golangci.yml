version: "2"
run:
  build-tags: [external]
linters:
  default: standard
  enable: [bodyclose, durationcheck, errorlint, exhaustive, nilerr, nolintlint, usetesting]
  settings:
    errcheck:
      # Closers whose failure loses nothing, and writes to a terminal or a reply that nobody could act on.
      exclude-functions:
        - (io.ReadCloser).Close
        - (net.Conn).Close
        - (net.Listener).Close
        - (*compress/gzip.Reader).Close
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    exhaustive: {default-signifies-exhaustive: true}
    nolintlint: {require-explanation: true, require-specific: true}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [goimports]
