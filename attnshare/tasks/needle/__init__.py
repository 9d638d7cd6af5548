"""The needle task of *Length Is Cheap, Competition Is Not*: a fact hidden in filler."""
