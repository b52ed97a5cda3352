"""Conversations: messages and their parts, OpenAI's bodies, markers and named templates."""
