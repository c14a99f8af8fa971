"""Plans where the ranks of a job go on one node."""
