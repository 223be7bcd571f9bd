"""Certifying that a policy loses at most so much reward, by Learn-then-Test."""
