"""What is read off text: token counts, cues and relevance. Integers and bytes only, and no I/O."""
