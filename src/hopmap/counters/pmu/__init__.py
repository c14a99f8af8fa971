"""PMUs: their events, what each one sees, and the traffic that their counts stand for."""
