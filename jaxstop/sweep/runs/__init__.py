"""Training and scoring batches of runs, and keeping them in a study's folder."""
