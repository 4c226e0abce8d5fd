"""All that edgeckpt assumes of LangGraph beyond its public interface. Mend an upgrade here."""
