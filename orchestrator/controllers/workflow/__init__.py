"""Serial, parallel and conditional trees with deadlines: a replacement for Chaos Mesh's workflow controllers."""
