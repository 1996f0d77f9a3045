"""The deterministic state machine of one partition: join, route, classify and detect drift."""
