"""The stages that grade wood."""
