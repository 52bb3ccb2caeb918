"""The GitHub Action's entry: inputs in; outputs, summary and annotations out."""
