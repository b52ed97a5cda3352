"""Conversations: the parts of a message, OpenAI's JSON for them, the markup in a reply, and named templates."""
