"""Field selection and encoding: from decoded records to feature matrices and class indexes."""
