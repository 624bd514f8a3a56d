"""The gRPC and HTTP front ends, through the official clients."""
