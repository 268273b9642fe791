"""`rayrig rllib train`: experiment files of any age, on today's RLlib. Only some modules here import Ray."""
