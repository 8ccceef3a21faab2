root: README
subtrees:
  - entries:
      - file: docs/quickstart
  - caption: Tutorials
    entries:
      - file: docs/tutorials/bandits
      - file: docs/tutorials/rl
      - file: docs/tutorials/experiment
  - caption: Environments
    entries:
      - glob: docs/environments/*
  - caption: Agents
    entries:
      - file: docs/agents/README
      - file: docs/agents/min-ucb
      - file: docs/agents/auto-ucb
      - file: docs/agents/baselines
      - file: docs/agents/identification
      - file: docs/agents/linear
      - file: docs/agents/tabular
      - file: docs/agents/learners
      - file: docs/agents/pretrained
      - file: docs/agents/custom
  - caption: Guides
    entries:
      - file: docs/benchmark
      - file: docs/suites
      - file: docs/sweeps
      - file: docs/studies
      - file: docs/logs
      - file: docs/service
  - caption: Methods
    entries:
      - glob: docs/methods/*
  - caption: Results
    entries:
      - file: docs/leaderboard
      - file: docs/error-rates
      - file: docs/paper
      - file: docs/speed
  - caption: API reference
    entries:
      - file: docs/api/environments
      - file: docs/api/agents
      - file: docs/api/benchmarks
      - file: docs/api/live
      - file: docs/api/rl
  - caption: Development
    entries:
      - file: docs/architecture
      - file: CONTRIBUTING
      - file: CHANGELOG
