"""Read the objects and annotations of KAI, Volcano, Kueue, Koordinator and Intel's TAS."""
