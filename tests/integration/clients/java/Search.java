import co.elastic.clients.elasticsearch.ElasticsearchClient;
import co.elastic.clients.elasticsearch._types.query_dsl.Query;
import co.elastic.clients.elasticsearch.core.search.Hit;
import co.elastic.clients.elasticsearch.core.search.HitsMetadata;
import java.io.StringReader;

/** Prints the ids of one page, found first by a search and then by a multi-search. */
public class Search {
    public static void main(String[] args) throws Exception {
        String url = args[0], index = args[1];
        Query query = Query.of(q -> q.withJson(new StringReader(args[2])));
        try (ElasticsearchClient client = ElasticsearchClient.of(c -> c.host(url))) {
            // With explain, the client's strict parser also checks the proxy's explanations.
            print(client.search(
                s -> s.index(index).query(query).from(2).size(5).explain(true), Object.class).hits());
            print(client.msearch(
                m -> m.searches(s -> s.header(h -> h.index(index)).body(b -> b.query(query).from(2).size(5))),
                Object.class).responses().get(0).result().hits());
        }
    }

    static void print(HitsMetadata<Object> hits) {
        System.out.println(String.join(" ", hits.hits().stream().map(Hit::id).toList()));
    }
}
