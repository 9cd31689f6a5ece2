"""Settings, logging, time, retries and metrics: what every other layer may use."""
