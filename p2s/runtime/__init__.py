"""Sessions, streaming, back ends and energy. Never imports torch."""
