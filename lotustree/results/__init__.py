"""The results protocol that the methods share."""
