"""What is computed. Builders here hold no selection policy and import no compiler."""
