"""Engines turn lanes into streams of events."""
