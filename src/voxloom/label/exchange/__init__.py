"""Rounds of files: regions go out to an annotator's editor, and come back as a partly labelled dataset."""
