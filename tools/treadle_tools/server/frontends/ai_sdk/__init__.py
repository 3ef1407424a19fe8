"""The UI message stream of the Vercel AI SDK, from its version 6."""
