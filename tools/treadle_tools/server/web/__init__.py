"""What every route shares: who may call, reading a request, refusals and the OpenAPI document."""
