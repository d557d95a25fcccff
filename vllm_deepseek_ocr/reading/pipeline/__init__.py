"""One page's path: scheduled, read, checked, retried and repaired."""
