"""The asyncio classes, from which scripts/generate-python makes those in ../_sync."""
