"""The REST API. It only records and reads, and never imports Ray."""
