# The suites that the service runs. A target is a path relative to this file, or a shipped suite. See docs/service.md.
suites:
  - target: example
    schedule: 0 2 * * *
  # - {target: gpu-regressions, schedule: 0 3 * * *}

# webhooks:
#   - {url_env: PERFBISECT_WEBHOOK, format: slack}
