"""Statistics on plain arrays: errors of grouped means, hypothesis tests and logistic regression."""
