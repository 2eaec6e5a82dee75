"""The parts of the report that `status` and the dashboard show. `bailiffctl.report` puts them together."""
